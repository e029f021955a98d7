# Runs in the guest. Each line from the second serial port is a command, and gets its output and its status.

# start NAME COMMAND...: starts a target as an ordinary user, and prints its pid.
start() {
    name=$1
    shift
    mkfifo "/run/$name.in" "/run/$name.out"
    setpriv --reuid 1000 --regid 1000 --clear-groups "$@" <>"/run/$name.in" 1<>"/run/$name.out" 2>/dev/console &
    echo $!
}

# ask NAME LINE: sends that target a line, and prints its answer.
ask() {
    echo "$2" >"/run/$1.in"
    read -r answer <"/run/$1.out"
    echo "$answer"
}

# serve: starts the daemon as root, and prints its pid once it samples.
serve() {
    mkfifo /run/daemon.out
    PROFILER_LOG=debug /test/profiler-daemon >/run/daemon.out 2>/var/log/daemon.log &
    read -r _ </run/daemon.out && echo $!
}

# code PID: a checksum of the code of libjvm and libc in that process, which a breakpoint changes.
code() {
    grep -E 'r-xp.*/(libjvm|libc)\.so' "/proc/$1/maps" | while IFS='- ' read -r from until _; do
        dd if="/proc/$1/mem" bs=1M iflag=skip_bytes,count_bytes skip=$((0x$from)) count=$((0x$until - 0x$from)) status=none
    done | cksum
}

cd /test
exec <>/dev/ttyS1 >&0 2>&0
stty raw -echo
echo "@@ 0"
while read -r line; do
    (set -e; eval "$line") </dev/null
    printf '\n@@ %s\n' $?
done
