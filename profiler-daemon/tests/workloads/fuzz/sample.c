/* A little of everything that the readers of ELF files and the unwinder know. It is never run. */
extern int imported(int), other_import(void *);
extern void fail(void) __attribute__((noreturn));

static inline int inlined(int value) { return imported(value) * 3; }

int saves_registers(int a, int b, int c) { return inlined(a) + imported(b) + imported(c) + a; }
int tail_call(int value) { return imported(value + 1); }
int grows(int bytes) { return other_import(__builtin_alloca(bytes)) + 1; }
int mangled(void) __asm__("_ZN5outer5innerIiEEvRKSt6vectorIT_SaIS2_EE");
int mangled(void) { return other_import(other_import) + 1; }

int realigns(int bytes) {
    char aligned[64] __attribute__((aligned(64)));
    return other_import(aligned) + other_import(__builtin_alloca(bytes));
}

int jumps_by_table(int value) {
    switch (value) {
    case 0: return imported(7) + 1;
    case 1: return imported(9) * 2;
    case 2: fail();
    case 3: return grows(value) - 3;
    case 4: return other_import(0) ^ 5;
    default: return 0;
    }
}

#ifdef __x86_64__
/* Its CFA is an expression of 64 bytes: rsp + 8, and then DW_OP_nop. A target writes others in its place. */
__asm__(".text; .globl by_expression; .type by_expression, @function; by_expression: .cfi_startproc\n"
        ".cfi_escape 0x0f, 64, 0x77, 8\n.rept 62\n.cfi_escape 0x96\n.endr\n"
        "call *%rax; ret; .cfi_endproc; .size by_expression, . - by_expression\n"
        /* What a signal handler returns to. */
        "mov $15, %rax; syscall\n"
        "first_frame: .cfi_startproc; .cfi_undefined rip; call *%rax; hlt; .cfi_endproc");
#endif
