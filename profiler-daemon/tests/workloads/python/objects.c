// Holds what is read of dictionaries and threads to the headers of one CPython. It prints the offsets of the main
// interpreter and of its modules, and from 3.13, each offset for debuggers that leads to those, with its value.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>

#define AT(type, member, offset) _Static_assert(offsetof(type, member) == (offset), #member)

AT(PyTypeObject, tp_basicsize, 32);
AT(PyTypeObject, tp_flags, 168);
AT(PyTypeObject, tp_dictoffset, 288);
AT(PyDictObject, ma_keys, 32);
AT(PyDictObject, ma_values, 40);
_Static_assert(Py_TPFLAGS_LONG_SUBCLASS == 1 << 24 && Py_TPFLAGS_UNICODE_SUBCLASS == 1 << 28 &&
               Py_TPFLAGS_DICT_SUBCLASS == 1 << 29 && PyLong_SHIFT == 30, "flags");

#if PY_MINOR_VERSION >= 10
#include <internal/pycore_moduleobject.h>
AT(PyModuleObject, md_dict, 16);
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
AT(PyHeapTypeObject, ht_cached_keys, PY_MINOR_VERSION == 11 ? 872 : 880);
_Static_assert(DICT_KEYS_GENERAL == 0 && Py_TPFLAGS_MANAGED_DICT == 1 << 4, "dictionaries");
#endif

#if PY_MINOR_VERSION >= 12
AT(PyLongObject, long_value.lv_tag, 16);
AT(PyLongObject, long_value.ob_digit, 24);
#define MODULES offsetof(PyInterpreterState, imports.modules)
#else
AT(PyLongObject, ob_digit, 24);
#define MODULES offsetof(PyInterpreterState, modules)
#endif

#if PY_MINOR_VERSION >= 13
#include <internal/pycore_object.h>
AT(PyDictValues, capacity, 0);
AT(PyDictValues, valid, 3);
_Static_assert(Py_TPFLAGS_INLINE_VALUES == 1 << 2 && MANAGED_DICT_OFFSET == -24, "inline values");
#endif

int main(void) {
    printf("%zu %zu\n", offsetof(_PyRuntimeState, interpreters.main), MODULES);
#if PY_MINOR_VERSION >= 13
    printf("%zu %zu\n", offsetof(_PyRuntimeState, debug_offsets.runtime_state.interpreters_head),
           offsetof(_PyRuntimeState, interpreters.head));
    printf("%zu %zu\n", offsetof(_PyRuntimeState, debug_offsets.interpreter_state.imports_modules), MODULES);
#endif
}
