/* Steps through its own work, one instruction at a time, and writes what a sample would hold at each to
 * `steps`, with the true return addresses. Its mappings go to `maps`. `recording.rs` reads both. */
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone))
#define ESCAPE(value) __asm__ volatile("" : : "r"(value) : "memory")

enum { TRAP_FLAG = 0x100, RED_ZONE = 128, MOST_CALLS = 256 };

static int steps;
static uint64_t initial_sp;
static volatile int finished;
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

FRAME int compare(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

FRAME void use_library(void) {
    char *words[6], text[40];
    struct timespec now;
    for (int index = 0; index < 6; index++) {
        snprintf(text, sizeof text, "%x %s", index * 7919 % 13, "word");
        words[index] = strdup(text);
    }
    qsort(words, 6, sizeof *words, compare);
    snprintf(text, sizeof text, "%.3f", strtod("2.71828", NULL));
    for (int index = 0; index < 6; index++) free(words[index]);
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    ESCAPE(getppid());
}

FRAME int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
FRAME int with_alloca(int n) { ESCAPE(alloca(n * 24)); return fibonacci(n) + 1; }
FRAME int realigned(int n) { _Alignas(128) char room[128]; ESCAPE(room); return with_alloca(n) + 1; }
FRAME int tail_call(int n) { return realigned(n + 1); }

FRAME int choose(int n) {
    switch (n) {
    case 0: return fibonacci(3) + 2;
    case 1: return tail_call(4) * 3;
    case 2: return with_alloca(2) - 5;
    case 3: return realigned(1) ^ 7;
    case 4: return tail_call(2);
    default: return n;
    }
}

static void *escape[5];
FRAME __attribute__((noreturn)) void never_returns(void) { ESCAPE(fibonacci(3)); finished = 1; __builtin_longjmp(escape, 1); }
FRAME void ends_in_call(void) { char room[72]; ESCAPE(room); never_returns(); }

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

/* OpenSSL's own assembly, with which its CFI is out of step in places. */
void *EVP_CIPHER_CTX_new(void), *EVP_aes_256_gcm(void), *EVP_aes_128_cbc(void), *EVP_chacha20_poly1305(void);
int EVP_EncryptInit(void *, void *, void *, void *), EVP_EncryptUpdate(void *, void *, int *, void *, int);
int SHA1_Update(void *, void *, size_t), SHA256_Update(void *, void *, size_t), SHA512_Update(void *, void *, size_t);
static void *ciphers[3];
static char plain[1024], digests[3][256];

FRAME void use_assembly(void) {
    static char secret[1024];
    int length;
    frame_in_scratch(), frame_on_stack(), return_in_register();
    for (int index = 0; index < 3; index++) EVP_EncryptUpdate(ciphers[index], secret, &length, plain, sizeof plain);
    SHA1_Update(digests[0], plain, 128), SHA256_Update(digests[1], plain, 128), SHA512_Update(digests[2], plain, 256);
    ESCAPE(0);
}

__attribute__((constructor)) static void prepare_assembly(void) {
    void *kinds[] = {EVP_aes_256_gcm(), EVP_aes_128_cbc(), EVP_chacha20_poly1305()};
    for (int index = 0; index < 3; index++) EVP_EncryptInit(ciphers[index] = EVP_CIPHER_CTX_new(), kinds[index], plain, plain);
}
#endif

FRAME void work(void) {
#ifdef ASSEMBLY
    use_assembly();
#endif
    use_library();
    for (int n = 0; n < 6; n++) ESCAPE(choose(n));
    ends_in_call();
}

/* Every recorded stack passes through here. */
FRAME void stepped(void) {
    if (__builtin_setjmp(escape)) return;
    /* The first trap comes one instruction late. */
    __asm__ volatile("pushf; orl %0, (%%rsp); popf; nop" : : "i"(TRAP_FLAG) : "memory", "cc");
    work();
    ESCAPE(0);
}

int main(int argc, char **argv) {
    static char signal_stack[1 << 17], maps[1 << 16];
    (void)argc;
    initial_sp = (uint64_t)(argv - 1);
    steps = creat("steps", 0600);
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    stepped();
    size_t length = fread(maps, 1, sizeof maps, fopen("/proc/self/maps", "r"));
    return write(creat("maps", 0600), maps, length) != (ssize_t)length;
}
