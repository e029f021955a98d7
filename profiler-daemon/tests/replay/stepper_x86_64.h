/* The program steps itself: with the trap flag set, each instruction raises a signal. */
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { TRAP_FLAG = 0x100 };

/* The calls in progress: their return addresses, and where on the stack each is. */
static uint64_t returns[MOST_CALLS], slots[MOST_CALLS], depth;
static const uint8_t *previous;

/* The handler may have interrupted any part of the C library or the loader, so it calls neither. */
static void put(const void *bytes, uint64_t length) {
    uint64_t result = SYS_write;
    __asm__ volatile("syscall" : "+a"(result) : "D"(steps), "S"(bytes), "d"(length) : "rcx", "r11", "memory");
    if (result != length) __builtin_trap();
}

static int is_call(const uint8_t *code) {
    /* There is no trap between a system call and the instruction after it. */
    if (code[0] == 0x0f && code[1] == 0x05) code += 2;
    while (*code == 0x3e || *code == 0x66 || *code == 0x67 || *code == 0xf2 || *code >> 4 == 4) code++;
    return code[0] == 0xe8 || (code[0] == 0xff && (code[1] >> 3 & 7) == 2);
}

static void on_step(int number, siginfo_t *info, void *context) {
    static const int DWARF_ORDER[17] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                        REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                        REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uint64_t sp = registers[REG_RSP], header[20];
    (void)number, (void)info;
    if (finished) {
        registers[REG_EFL] &= ~TRAP_FLAG;
        return;
    }
    while (depth && slots[depth - 1] < sp) depth--;
    if (previous && is_call(previous)) {
        slots[depth] = sp;
        returns[depth++] = *(uint64_t *)sp;
    }
    previous = (const uint8_t *)registers[REG_RIP];

    for (int index = 0; index < 17; index++) header[index] = registers[DWARF_ORDER[index]];
    header[17] = initial_sp;
    header[18] = depth;
    header[19] = initial_sp - (sp - RED_ZONE);
    put(header, sizeof header);
    put(returns, depth * sizeof *returns);
    put((void *)(sp - RED_ZONE), header[19]);
}

/* The first trap comes one instruction late. */
#define START_STEPPING() __asm__ volatile("pushf; orl %0, (%%rsp); popf; nop" : : "i"(TRAP_FLAG) : "memory", "cc")

/* Returns whether this process is to do the work. */
static int prepare_stepping(void) {
    static char signal_stack[1 << 17];
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    return 1;
}

#ifdef ASSEMBLY
/* Frames as hand-written assembly builds them. Each calls `fibonacci`, and none has CFI. */
void frame_in_scratch(void), frame_on_stack(void), return_in_register(void);
__asm__(".pushsection .text\n"
        ".macro function name; .p2align 4; .type \\name, @function; \\name:; .endm\n"
        ".macro end name; ret; .size \\name, . - \\name; .endm\n"
        "function frame_in_scratch; mov %rsp, %rax; push %rbx; push %r12; sub $200, %rsp; and $-64, %rsp\n"
        "mov %rax, 8(%rsp); mov $2, %ebx; mov %ebx, %edi; call fibonacci; mov 8(%rsp), %rsi\n"
        "mov -8(%rsi), %rbx; mov -16(%rsi), %r12; lea (%rsi), %rsp; end frame_in_scratch\n"
        "function frame_on_stack; push %rbp; mov %rsp, %rax; sub $8, %rsp; and $-32, %rsp; mov %rax, (%rsp)\n"
        "mov %rsp, %rbp; sub $64, %rsp; mov $5, %edi; call fibonacci; mov %rbp, %rsp; pop %rsp; pop %rbp\n"
        "end frame_on_stack\n"
        "function return_in_register; mov (%rsp), %rdx; lea -40(%rsp), %rsp; mov %rdx, 16(%rsp); mov $2, %edi\n"
        "call fibonacci; mov 16(%rsp), %rdx; lea 40(%rsp), %rsp; mov %rdx, (%rsp); end return_in_register\n"
        ".popsection");
#define USE_OWN_ASSEMBLY() frame_in_scratch(), frame_on_stack(), return_in_register()
#endif
