// Exports what tells CPython 3.99.
#include <stdlib.h>

#include "../spin.h"

const unsigned long Py_Version = 0x036300f0;
char PyCode_Type[400] = {1};

FRAME void _PyEval_EvalFrameDefault(double seconds) {
    spin(seconds);
    STAY();
}

int main(int count, char **arguments) {
    _PyEval_EvalFrameDefault(atof(arguments[count - 1]));
    return 0;
}
