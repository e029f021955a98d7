#!/bin/sh
# build.sh CRATE: compiles the C sources of xz in the crate lzma-sys, over and over, a file at a time.
folders=$(find "$1/xz-5.2/src/liblzma" "$1/xz-5.2/src/common" -type d ! -path '*/api/lzma' -printf ' -I%p')
files=$(find "$1/xz-5.2/src/liblzma" -name '*.c' ! -name '*_small.c' ! -name '*tablegen.c' | sort)
while true; do
    for file in $files; do
        gcc -O2 -g -w -DHAVE_CONFIG_H -I"$1" $folders -c "$file" -o "object-$$.o" || exit
    done
done
