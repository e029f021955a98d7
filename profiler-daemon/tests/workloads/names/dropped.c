/* Nothing calls `dropped`. The linker leaves its debug information at address 0, over all real code. */
#define FOUR(s) s s s s
volatile long total;
void dropped(long step) { FOUR(FOUR(FOUR(FOUR(FOUR(FOUR(total += step;)))))) }
