package main

// void c_outer(void), c_inner(void), c_on_thread(void), c_idle(void);
import "C"

import (
	signals "os/signal"
	"runtime"
	"syscall"
)

func init() {
	stages = append(stages, callC, callC, callC, onThread)
	if runtime.GOARCH == "arm64" {
		stages = append(stages, ignoreSignal)
	}
	go idleInC()
}

// The runtime calls C's sigaction from assembly that lowers the stack pointer below its frame.
func ignoreSignal() {
	signals.Ignore(syscall.SIGUSR2)
}

func idleInC() {
	C.c_idle()
}

func callC() {
	C.c_outer()
}

func onThread() {
	C.c_on_thread()
}

//export calledBack
func calledBack() {
	spin()
	C.c_inner()
}

//export calledOnThread
func calledOnThread() {
	spin()
}
