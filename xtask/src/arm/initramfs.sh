# Makes `initramfs` from the Debian in $ROOT, and from `init` and `arguments` in the working folder.
# The tests look for the daemon and their sources where those were at the build, so these keep their paths.
mkdir -p "own$(dirname "$PLACE")" "own$CHECKOUT/profiler-daemon/tests" own/dev own/proc own/sys own/tmp
cp "$DAEMON" "own$PLACE"
cp "$TESTS" own/tests
cp -r "$CHECKOUT/profiler-daemon/tests/workloads" "own$CHECKOUT/profiler-daemon/tests"
cp -r "$WORKLOADS" own/workloads
chmod +x init
mv init arguments own

# The kernel unpacks one archive after the other.
for folder in "$ROOT" own; do
    (cd "$folder" && find . \( -name gcc -o -name gconv -o -name include -o -name man \) -type d -prune -o -print0 | cpio --null --create --format=newc --owner=0:0 --quiet)
done >initramfs
