/* Indexes argv[1] documents: writes each, splits it into words, counts and sorts those, and prints the index to memory.
 * For each it also takes the checksum of argv[2] bytes. Every run does the same work. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STAGE static __attribute__((noinline, noclone))
enum { WORDS = 3000, SLOTS = 8192, TEXT_BYTES = 1 << 16 };

struct entry { char *word; int count; };
static char text[TEXT_BYTES], listing[2 * TEXT_BYTES];
static char *words[WORDS];
static struct entry table[SLOTS], sorted[WORDS];

STAGE void compose(unsigned seed) {
    char *end = text;
    for (int word = 0; word < WORDS; word++) {
        end += sprintf(end, "%s%x ", rand_r(&seed) % 3 ? "Item" : "order", rand_r(&seed) % (1 + rand_r(&seed) % 4000));
    }
}

STAGE void tokenize(void) {
    for (char *letter = text; *letter; letter++) *letter = tolower(*letter);
    char *rest = text;
    for (int word = 0; word < WORDS; word++) words[word] = strsep(&rest, " ");
}

STAGE unsigned hash(const char *word) {
    unsigned sum = 5381;
    while (*word) sum = sum * 33 + *word++;
    return sum;
}

STAGE void count_words(void) {
    memset(table, 0, sizeof table);
    for (int word = 0; word < WORDS; word++) {
        unsigned slot = hash(words[word]) % SLOTS;
        while (table[slot].word && strcmp(table[slot].word, words[word])) slot = (slot + 1) % SLOTS;
        table[slot].word = words[word];
        table[slot].count++;
    }
}

static int by_count(const void *one, const void *other) {
    const struct entry *a = one, *b = other;
    return a->count != b->count ? b->count - a->count : strcmp(a->word, b->word);
}

STAGE int rank(void) {
    int entries = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        if (table[slot].word) sorted[entries++] = table[slot];
    }
    qsort(sorted, entries, sizeof *sorted, by_count);
    return entries;
}

STAGE void print_index(int entries) {
    char *end = listing;
    for (int entry = 0; entry < entries; entry++) end += sprintf(end, "%-12s%6d\n", sorted[entry].word, sorted[entry].count);
}

STAGE unsigned checksum(long bytes) {
    unsigned sum = 2166136261;
    for (long at = 0; at < bytes; at++) sum = (sum ^ listing[at % TEXT_BYTES]) * 16777619;
    return sum;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    unsigned sum = 0;
    for (int document = atoi(argv[1]); document > 0; document--) {
        compose(document);
        tokenize();
        count_words();
        print_index(rank());
        sum += checksum(atol(argv[2]));
    }
    printf("%08x\n", sum);
    return 0;
}
