// For each line of input, calls the plugin for a while, and answers.
package main

import (
	"bufio"
	"fmt"
	"os"
	"plugin"
	"time"
)

func main() {
	library, err := plugin.Open("./library.so")
	if err != nil {
		panic(err)
	}
	work, err := library.Lookup("Work")
	if err != nil {
		panic(err)
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("done") {
		for start := time.Now(); time.Since(start) < 200*time.Millisecond; {
			work.(func())()
		}
	}
}
