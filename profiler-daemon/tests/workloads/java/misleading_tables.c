/* An agent that has the VM's tables give a method's signature for its name, as if the two members had changed places. */
#include <stdint.h>
#include <string.h>

struct member { const char *type, *field, *field_type; uint64_t is_static, offset, address; };
extern struct member *gHotSpotVMStructs;

int Agent_OnLoad(void *vm, char *options, void *reserved) {
    for (struct member *member = gHotSpotVMStructs; member->type; member++)
        if (!strcmp(member->type, "ConstMethod") && !strcmp(member->field, "_name_index")) member->offset += 2;
    return 0;
}
