/* Spends equal times in compiled code, in code that it wrote to memory, and in a callback from there. */
#include <string.h>
#include <sys/mman.h>
#include "../spin.h"

#ifdef __x86_64__
static const unsigned char COUNT_DOWN[] = {
    0x53,             /* push rbx */
    0x48, 0xff, 0xcf, /* dec rdi */
    0x75, 0xfb,       /* jnz to the dec */
    0x5b, 0xc3,       /* pop rbx; ret */
};
static const unsigned char CALL_BACK[] = {
    0x48, 0x83, 0xec, 0x28, /* sub rsp, 40 */
    0xff, 0xd7,             /* call rdi */
    0x48, 0x83, 0xc4, 0x28, /* add rsp, 40 */
    0xc3,                   /* ret */
};
#else
static const unsigned COUNT_DOWN[] = {
    0xf81f0ff3, /* str x19, [sp, -16]! */
    0xf1000400, /* subs x0, x0, 1 */
    0x54ffffe1, /* b.ne to the subs */
    0xf84107f3, /* ldr x19, [sp], 16 */
    0xd65f03c0, /* ret */
};
static const unsigned CALL_BACK[] = {
    0xf81d0ffe, /* str x30, [sp, -48]! */
    0xd63f0000, /* blr x0 */
    0xf84307fe, /* ldr x30, [sp], 48 */
    0xd65f03c0, /* ret */
};
#endif

static void *emit(const void *code, size_t bytes) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(page, code, bytes), 4096, PROT_READ | PROT_EXEC);
    return page;
}

FRAME void compiled(void) { spin(0.3); STAY(); }
FRAME void callback(void) { spin(0.3); STAY(); }
FRAME void enter_loop(void (*code)(long)) { REPEAT_FOR(0.3) code(500000); }
FRAME void enter_caller(void (*code)(void (*)(void))) { code(callback); STAY(); }

int main(void) {
    enter_loop(emit(COUNT_DOWN, sizeof COUNT_DOWN));
    enter_caller(emit(CALL_BACK, sizeof CALL_BACK));
    compiled();
    STAY();
    return 0;
}
