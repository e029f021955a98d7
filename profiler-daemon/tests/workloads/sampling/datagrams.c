/* Sends datagrams to a socket of its own on loopback for argv[1] seconds. */
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
#include "../spin.h"

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int own = socket(AF_INET, SOCK_DGRAM, 0);
    struct sockaddr *name = (struct sockaddr *)&address;
    if (bind(own, name, length) || getsockname(own, name, &length) || connect(own, name, length)) return 1;
    REPEAT_FOR(atof(argv[1])) send(own, "", 1, 0);
    return 0;
}
