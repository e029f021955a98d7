// Built as a plugin or as a C library, it works in its own code and on the system stack.
package main

import "C"

import "runtime"

//go:noinline
func callers() {
	var frames [8]uintptr
	for i := 0; i < 5000; i++ {
		runtime.Callers(0, frames[:])
	}
}

//export Work
func Work() {
	callers()
}

func main() {}
