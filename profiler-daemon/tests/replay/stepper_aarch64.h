/* A program cannot step itself here, so it steps a child, which has the same mappings. */
#include <elf.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define START_STEPPING() __asm__ volatile("brk 0" : : : "memory")
#define REQUIRE(condition) ((condition) ? (void)0 : abort())

/* x0 to x30, sp, pc and pstate: the kernel's order, and DWARF's. */
enum { SP = 31, PC = 32, WORDS = 34 };

/* `bl`, or `blr` with or without authentication. */
static int is_call(uint32_t word) { return word >> 26 == 0x25 || (word & 0xfeff0000) == 0xd63f0000; }

/* A step breaks the reservation of every exclusive store, which would then be tried for ever. So it is done from here. */
static int emulate_exclusive_store(pid_t child, uint64_t *words) {
    uint32_t word = *(uint32_t *)words[PC];
    if ((word & 0x3fe07c00) != 0x08007c00) return 0;
    uint64_t value = (word & 31) == 31 ? 0 : words[word & 31], bytes = 1 << (word >> 30);
    struct iovec here = {&value, bytes}, there = {(void *)words[word >> 5 & 31], bytes};
    REQUIRE(process_vm_writev(child, &here, 1, &there, 1, 0) == (ssize_t)bytes);
    words[word >> 16 & 31] = 0;
    return 1;
}

static void record_steps(pid_t child) {
    static uint64_t words[1 << 14];
    /* The calls in progress: their return addresses, and the stack pointer at each. */
    uint64_t returns[MOST_CALLS], tops[MOST_CALLS], depth = 0, previous = 0;
    struct iovec registers = {words, WORDS * sizeof *words};
    for (int status, is_finished;; REQUIRE(!ptrace(PTRACE_SINGLESTEP, child, 0, 0))) {
        REQUIRE(waitpid(child, &status, 0) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP);
        REQUIRE(!ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &registers));
        /* The instruction after a system call may be reported twice. */
        if (words[PC] == previous) continue;
        if (!previous || emulate_exclusive_store(child, words)) {
            words[PC] += 4;
            REQUIRE(!ptrace(PTRACE_SETREGSET, child, NT_PRSTATUS, &registers));
        } else if (is_call(*(uint32_t *)previous)) {
            tops[depth] = words[SP];
            returns[depth++] = previous + 4;
        } else if (depth && words[PC] == returns[depth - 1] && words[SP] == tops[depth - 1]) {
            depth--;
        }
        previous = words[PC];

        uint64_t *next = words + PC + 1, length = initial_sp - (words[SP] - RED_ZONE);
        *next++ = initial_sp, *next++ = depth, *next++ = length;
        next = mempcpy(next, returns, depth * sizeof *returns);
        struct iovec here[] = {{&is_finished, sizeof is_finished}, {next, length}};
        struct iovec there[] = {{(void *)&finished, sizeof finished}, {(void *)(initial_sp - length), length}};
        REQUIRE(process_vm_readv(child, here, 2, there, 2, 0) == (ssize_t)(sizeof finished + length));
        if (is_finished) return;
        length += (next - words) * sizeof *words;
        REQUIRE(write(steps, words, length) == (ssize_t)length);
    }
}

/* Returns whether this process is to do the work. */
static int prepare_stepping(void) {
    pid_t child = fork();
    if (!child) return !ptrace(PTRACE_TRACEME, 0, 0, 0);
    record_steps(child);
    REQUIRE(!ptrace(PTRACE_KILL, child, 0, 0) && waitpid(child, NULL, 0) == child);
    return 0;
}

#ifdef ASSEMBLY
/* Frames as hand-written assembly builds them. Each calls `fibonacci`, and none has CFI. */
void record_at_the_top(void), without_record(void), return_in_register(void);
__asm__(".pushsection .text\n"
        ".macro function name; .p2align 4; .type \\name, %function; \\name:; .endm\n"
        ".macro end name, to=x30; ret \\to; .size \\name, . - \\name; .endm\n"
        "function record_at_the_top; stp x29, x30, [sp, -16]!; mov x29, sp; sub x9, sp, 200; and sp, x9, -64\n"
        "mov w0, 2; bl fibonacci; mov sp, x29; ldp x29, x30, [sp], 16; end record_at_the_top\n"
        "function without_record; sub sp, sp, 48; str x30, [sp, 24]; mov w0, 3; bl fibonacci; ldr x5, [sp, 24]\n"
        "add sp, sp, 48; end without_record, x5\n"
        "function return_in_register; str x19, [sp, -16]!; mov x19, x30; mov w0, 2; bl fibonacci; mov x30, x19\n"
        "ldr x19, [sp], 16; end return_in_register\n"
        ".popsection");
#define USE_OWN_ASSEMBLY() record_at_the_top(), without_record(), return_in_register()
#endif
