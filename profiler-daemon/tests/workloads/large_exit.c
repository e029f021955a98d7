/* Touches a gigabyte, so the kernel has much to do after the process has given up its memory. */
#include <sys/mman.h>

int main(void) {
    long bytes = 1L << 30;
    char *memory = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    for (long at = 0; at < bytes; at += 4096) memory[at] = 1;
    return 0;
}
