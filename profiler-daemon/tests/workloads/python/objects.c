// Holds what is read of dictionaries and threads to the headers of one CPython. It prints the offsets of the first
// interpreter and of its modules, successor and thread states, and from 3.13, each offset for debuggers that leads to
// those, with its value.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>

#define AT(type, member, offset) _Static_assert(offsetof(type, member) == (offset), #member)
#define IN_OBJECT(type, member, offset) AT(type, member, (offset) + sizeof(PyObject) - 16)

IN_OBJECT(PyTypeObject, tp_basicsize, 32);
IN_OBJECT(PyTypeObject, tp_flags, 168);
IN_OBJECT(PyTypeObject, tp_dictoffset, 288);
IN_OBJECT(PyDictObject, ma_keys, 32);
IN_OBJECT(PyDictObject, ma_values, 40);
_Static_assert(Py_TPFLAGS_LONG_SUBCLASS == 1 << 24 && Py_TPFLAGS_UNICODE_SUBCLASS == 1 << 28 &&
               Py_TPFLAGS_DICT_SUBCLASS == 1 << 29 && PyLong_SHIFT == 30, "flags");

#if PY_MINOR_VERSION >= 10
#include <internal/pycore_moduleobject.h>
IN_OBJECT(PyModuleObject, md_dict, 16);
#endif

// Earlier releases install no header for the keys of a dictionary.
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
AT(PyDictKeysObject, dk_log2_index_bytes, 9);
AT(PyDictKeysObject, dk_kind, 10);
AT(PyDictKeysObject, dk_nentries, 24);
AT(PyDictKeysObject, dk_indices, 32);
AT(PyDictKeyEntry, me_value, 16);
AT(PyDictUnicodeEntry, me_value, 8);
AT(PyDictValues, values, PY_MINOR_VERSION >= 13 ? 8 : 0);
IN_OBJECT(PyHeapTypeObject, ht_cached_keys, PY_MINOR_VERSION == 11 ? 872 : 880);
_Static_assert(DICT_KEYS_GENERAL == 0 && Py_TPFLAGS_MANAGED_DICT == 1 << 4, "dictionaries");
#endif

#if PY_MINOR_VERSION >= 12
IN_OBJECT(PyLongObject, long_value.lv_tag, 16);
IN_OBJECT(PyLongObject, long_value.ob_digit, 24);
#define MODULES offsetof(PyInterpreterState, imports.modules)
#else
IN_OBJECT(PyLongObject, ob_digit, 24);
#define MODULES offsetof(PyInterpreterState, modules)
#endif

#if PY_MINOR_VERSION >= 13
#include <internal/pycore_object.h>
AT(PyDictValues, capacity, 0);
AT(PyDictValues, valid, 3);
_Static_assert(Py_TPFLAGS_INLINE_VALUES == 1 << 2 && MANAGED_DICT_OFFSET == (sizeof(PyObject) == 16 ? -24 : -8), "inline values");
#endif

#if PY_MINOR_VERSION >= 11
#define STATES offsetof(PyInterpreterState, threads.head)
#else
#define STATES offsetof(PyInterpreterState, tstate_head)
#endif
#define NEXT offsetof(PyInterpreterState, next)
AT(_PyRuntimeState, interpreters.main, offsetof(_PyRuntimeState, interpreters.head) + 8);

int main(void) {
    printf("%zu %zu %zu %zu\n", offsetof(_PyRuntimeState, interpreters.head), MODULES, NEXT, STATES);
#if PY_MINOR_VERSION >= 13
    printf("%zu %zu\n", offsetof(_PyRuntimeState, debug_offsets.runtime_state.interpreters_head),
           offsetof(_PyRuntimeState, interpreters.head));
    printf("%zu %zu\n", offsetof(_PyRuntimeState, debug_offsets.interpreter_state.imports_modules), MODULES);
    printf("%zu %zu\n", offsetof(_PyRuntimeState, debug_offsets.interpreter_state.next), NEXT);
    printf("%zu %zu\n", offsetof(_PyRuntimeState, debug_offsets.interpreter_state.threads_head), STATES);
#endif
}
