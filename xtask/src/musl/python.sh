# Builds the distribution's CPython against musl into $1, in an empty working folder.

# The sources of the repository that has python3, without a change to this machine's apt.
mkdir -p apt/lists/partial
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Identifier: Packages' 'Label: Debian' \
    'Component: main' | sort -u >apt/sources.list
set -- "$1" -qq -o Dir::Etc::SourceList="$PWD/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt"
prefix=$1
shift
apt-get "$@" update
apt-get "$@" source --download-only libffi "$(basename "$(readlink -f /usr/bin/python3)")"
mkdir libffi python
tar -xf libffi_*.orig.tar.*z -C libffi --strip-components=1
tar -xf python3*.orig.tar.*z -C python --strip-components=1

# musl-gcc names glibc's folders of headers, which CPython's build would then search.
cat >cc <<'END'
#!/bin/sh
case $1 in *-print-multiarch) echo "$(uname -m)-linux-musl" ;; *) exec musl-gcc "$@" ;; esac
END
chmod +x cc
export CC="$PWD/cc" MAKEFLAGS="-s -j$(nproc)"

# ctypes needs it. Its static trampolines need the kernel's headers.
cd libffi
./configure -q --prefix="$prefix" --disable-shared --with-pic --disable-exec-static-tramp --disable-docs \
    --disable-multi-os-directory >log
make install >log

# As Alpine has it: the interpreter is in a library.
cd ../python
./configure -q --prefix="$prefix" --enable-shared --without-ensurepip --disable-test-modules --with-pkg-config=no \
    CPPFLAGS="-I$prefix/include" LDFLAGS="-L$prefix/lib -Wl,-rpath,$prefix/lib"
make
make install
