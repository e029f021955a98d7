/* server FILE FOLDER...: mounts a FUSE file system on each folder, in which every name is FILE. Then it prints
 * its pid, and answers from the background. SIGSTOP makes them all hang. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static int file;

static void reply(int device, const struct fuse_in_header *request, int error, const void *body, size_t size) {
    struct fuse_out_header header = {sizeof header + size, -error, request->unique};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, size}};
    if (writev(device, parts, 2) < 0 && errno != ENOENT) perror("reply");
}

static struct fuse_attr attributes(uint64_t node) {
    unsigned kind = node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG;
    return (struct fuse_attr){.ino = node, .size = lseek(file, 0, SEEK_END), .mode = kind | 0555, .nlink = 1};
}

#define REPLY(type, ...) reply(device, request, 0, &(struct type){__VA_ARGS__}, sizeof(struct type))

static void answer(int device) {
    static uint64_t buffer[1 << 17];
    if (read(device, buffer, sizeof buffer) < 0) exit(0);
    const struct fuse_in_header *request = (void *)buffer;
    const struct fuse_read_in *range = (void *)(request + 1);
    static char data[1 << 20];
    switch (request->opcode) {
    case FUSE_INIT:
        /* Reading one page at a time leaves all others out of the kernel's cache. */
        REPLY(fuse_init_out, .major = 7, .minor = 26, .max_readahead = 4096, .flags = FUSE_ASYNC_READ, .max_write = 4096);
        break;
    case FUSE_LOOKUP: REPLY(fuse_entry_out, .nodeid = 2, .attr = attributes(2)); break;
    case FUSE_GETATTR: REPLY(fuse_attr_out, .attr = attributes(request->nodeid)); break;
    case FUSE_STATFS: REPLY(fuse_statfs_out, .st.bsize = 4096); break;
    case FUSE_OPEN: REPLY(fuse_open_out, .open_flags = FOPEN_KEEP_CACHE); break;
    case FUSE_READ: reply(device, request, 0, data, pread(file, data, range->size, range->offset)); break;
    /* Having once answered a flush, it is asked at every close. */
    case FUSE_FLUSH: case FUSE_RELEASE: reply(device, request, 0, NULL, 0); break;
    case FUSE_FORGET: case FUSE_BATCH_FORGET: case FUSE_INTERRUPT: break;
    default: reply(device, request, ENOSYS, NULL, 0);
    }
}

int main(int argc, char **argv) {
    int count = argc - 2;
    struct pollfd devices[count];
    file = open(argv[1], O_RDONLY);
    for (int index = 0; index < count; index++) {
        char options[80];
        devices[index] = (struct pollfd){open("/dev/fuse", O_RDWR), POLLIN};
        sprintf(options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", devices[index].fd);
        if (mount("server", argv[index + 2], "fuse", 0, options)) return perror("cannot mount FUSE"), 1;
    }
    pid_t server = fork();
    if (server) return printf("%d\n", server) < 0;
    while (poll(devices, count, -1) > 0)
        for (int index = 0; index < count; index++)
            if (devices[index].revents) answer(devices[index].fd);
    return 1;
}
