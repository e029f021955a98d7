package main

// void c_outer(void), c_inner(void), c_on_thread(void), c_idle(void);
import "C"

func init() {
	stages = append(stages, callC, callC, callC, onThread)
	go idleInC()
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
