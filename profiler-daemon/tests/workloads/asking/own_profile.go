// Profiles itself as any Go program can: its CPU time into the first file, and its heap into the second.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var hoarded [][]byte

//go:noinline
func crunch() (sum uint64) {
	for usage := (syscall.Rusage{}); usage.Utime.Nano() < 5e8; syscall.Getrusage(syscall.RUSAGE_SELF, &usage) {
		for turn := uint64(0); turn < 1e6; turn++ {
			sum = sum*31 + turn
		}
	}
	return sum
}

//go:noinline
func hoard() {
	for turn := 0; turn < 8; turn++ {
		hoarded = append(hoarded, make([]byte, 8<<20))
	}
}

func create(path string) *os.File {
	file, err := os.Create(path)
	if err != nil {
		panic(err)
	}
	return file
}

func main() {
	if err := pprof.StartCPUProfile(create(os.Args[1])); err != nil {
		panic(err)
	}
	crunch()
	pprof.StopCPUProfile()
	hoard()
	runtime.GC()
	if err := pprof.WriteHeapProfile(create(os.Args[2])); err != nil {
		panic(err)
	}
}
