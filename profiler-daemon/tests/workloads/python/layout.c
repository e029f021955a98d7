// Prints the fields of PythonLayout, in their order, as the headers of one CPython have them.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define NONE 0
#define STATE(member) offsetof(PyThreadState, member)
#define CODE(member) offsetof(PyCodeObject, member)
#if PY_MINOR_VERSION >= 11
#define FRAME(member) offsetof(_PyInterpreterFrame, member)
#else
#define FRAME(member) offsetof(PyFrameObject, member)
#endif

static const size_t fields[] = {
    STATE(thread_id),
#if PY_MINOR_VERSION <= 10
    STATE(frame), NONE,
    FRAME(f_back), FRAME(f_code), FRAME(f_lasti), NONE, NONE,
#elif PY_MINOR_VERSION == 11
    STATE(cframe), offsetof(_PyCFrame, current_frame) + 8,
    FRAME(previous), FRAME(f_code), FRAME(prev_instr), FRAME(is_entry), NONE,
#elif PY_MINOR_VERSION == 12
    STATE(cframe), offsetof(_PyCFrame, current_frame) + 8,
    FRAME(previous), FRAME(f_code), FRAME(prev_instr), FRAME(owner), FRAME_OWNED_BY_CSTACK,
#elif PY_MINOR_VERSION == 13
    STATE(current_frame), NONE,
    FRAME(previous), FRAME(f_executable), FRAME(instr_ptr), FRAME(owner), FRAME_OWNED_BY_CSTACK,
#else
    STATE(current_frame), NONE,
    FRAME(previous), FRAME(f_executable), FRAME(instr_ptr), FRAME(owner), FRAME_OWNED_BY_INTERPRETER,
#endif
    CODE(co_firstlineno),
#if PY_MINOR_VERSION >= 12
    CODE(co_version),
#else
    CODE(co_firstlineno),
#endif
    CODE(co_filename),
#if PY_MINOR_VERSION == 9
    CODE(co_name), CODE(co_lnotab), NONE,
#elif PY_MINOR_VERSION == 10
    CODE(co_name), CODE(co_linetable), NONE,
#else
    CODE(co_qualname), CODE(co_linetable), CODE(co_code_adaptive),
#endif
    sizeof(PyASCIIObject), sizeof(PyCompactUnicodeObject),
};

#define LONGER (sizeof(PyObject) - 16)
_Static_assert(offsetof(PyASCIIObject, length) == 16 + LONGER && offsetof(PyASCIIObject, state) == 32 + LONGER, "strings");
_Static_assert(offsetof(PyBytesObject, ob_sval) == 32 + LONGER, "bytes");
_Static_assert(offsetof(PyObject, ob_type) == 8 + LONGER && offsetof(PyTypeObject, tp_name) == 24 + LONGER, "types");
_Static_assert(STATE(next) == 8 && STATE(interp) == 16, "thread states");
#if defined Py_GIL_DISABLED && PY_MINOR_VERSION >= 14
_Static_assert(CODE(co_tlbc) + 8 == CODE(co_code_adaptive) && offsetof(_PyCodeArray, entries) == 8, "copies");
#define FRAME_COPY FRAME(tlbc_index)
#else
#define FRAME_COPY NONE
#endif
#if PY_MINOR_VERSION == 11
_Static_assert(offsetof(_PyCFrame, current_frame) == 8 && offsetof(_PyCFrame, previous) == 16, "_PyCFrame");
#endif

int main(void) {
    for (size_t index = 0; index < sizeof fields / sizeof *fields; index++)
        printf("%zu ", fields[index]);
    PyASCIIObject text = {.state = {.kind = 1, .compact = 1, .ascii = 1}};
    unsigned state;
    memcpy(&state, &text.state, sizeof state);
    int width_bit = __builtin_ctz(state);
    printf("%d %zu %zu", state >> width_bit == 0b11001 ? width_bit : 0, LONGER, (size_t)FRAME_COPY);
}
