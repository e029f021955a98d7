/* A libjvm.so whose tables describe no VM that the profiler knows. Built with -DMAIN, a program that uses it. */
#include <stdint.h>
#include <stdlib.h>
#include "../spin.h"

#ifdef MAIN
void run_vm(double seconds);
int main(int argc, char **argv) { run_vm(atof(argv[1])); STAY(); }
#else
struct member { const char *type, *field, *field_type; uint64_t is_static, offset, address; };
struct type { const char *name; uint64_t size; };

static struct member members[] = {{"Future", "_things", "int", 0, 8, 0}, {0}};
static struct type types[] = {{"Future", 16}, {0}};

struct member *gHotSpotVMStructs = members;
uint64_t gHotSpotVMStructEntryTypeNameOffset = 0, gHotSpotVMStructEntryFieldNameOffset = 8,
         gHotSpotVMStructEntryTypeStringOffset = 16, gHotSpotVMStructEntryIsStaticOffset = 24,
         gHotSpotVMStructEntryOffsetOffset = 32, gHotSpotVMStructEntryAddressOffset = 40,
         gHotSpotVMStructEntryArrayStride = sizeof(struct member);
struct type *gHotSpotVMTypes = types;
uint64_t gHotSpotVMTypeEntryTypeNameOffset = 0, gHotSpotVMTypeEntrySizeOffset = 8,
         gHotSpotVMTypeEntryArrayStride = sizeof(struct type);

void run_vm(double seconds) { spin(seconds); STAY(); }
#endif
