// Keeps its main goroutine in outer, middle and leaf, which reads the clock on the system stack.
package main

import (
	"fmt"
	"time"
)

var sink time.Duration

//go:noinline
func leaf() {
	for start := time.Now(); ; {
		sink = time.Since(start)
	}
}

//go:noinline
func middle() { leaf() }

//go:noinline
func outer() {
	fmt.Println("ready")
	middle()
}

func main() { outer() }
