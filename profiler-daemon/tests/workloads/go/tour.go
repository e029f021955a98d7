// For each line of input, spends a little time in each way in which Go uses its stacks, and answers.
package main

import (
	"runtime"
	"syscall"
	"time"
)

var sink uint64
var stages = []func(){outer, clock, callers, grow, yield, signal, deep}

//go:noinline
func spin() {
	for i := uint64(0); i < 100000; i++ {
		sink = sink*31 + i
	}
}

func inner() {
	spin() // in inner
}

func middle() {
	inner() // in middle
}

func outer() {
	middle() // in outer
}

func clock() {
	for i := 0; i < 2000; i++ {
		sink += uint64(time.Now().Nanosecond())
	}
}

func callers() {
	var frames [8]uintptr
	for i := 0; i < 500; i++ {
		runtime.Callers(0, frames[:])
	}
}

//go:noinline
func descend(depth int, then func()) {
	if depth == 0 {
		then()
	} else {
		descend(depth-1, then)
	}
}

func sprout(done chan bool) {
	descend(200, func() {})
	done <- true
}

func grow() {
	done := make(chan bool)
	for i := 0; i < 20; i++ {
		go sprout(done)
		<-done
	}
}

func yield() {
	for i := 0; i < 1000; i++ {
		runtime.Gosched()
	}
}

func signal() {
	for i := 0; i < 100; i++ {
		syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGURG)
	}
}

func deep() {
	descend(3000, spin)
}

func cpuTime() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	runtime.GOMAXPROCS(1)
	line := make([]byte, 64)
	for count, _ := syscall.Read(0, line); count > 0; count, _ = syscall.Read(0, line) {
		for _, stage := range stages {
			for end := cpuTime() + 80e6; cpuTime() < end; {
				stage()
			}
		}
		syscall.Write(1, []byte("done\n"))
	}
}
