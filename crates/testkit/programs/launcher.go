// Runs a program, which Go does without libc.
// usage: launcher inherit|clear PROGRAM [ARGUMENTS...]   `clear` gives it an empty environment.
package main

import "C"

import (
	"os"
	"os/exec"
)

func main() {
	command := exec.Command(os.Args[2], os.Args[3:]...)
	command.Stdout = os.Stdout
	if os.Args[1] == "clear" {
		command.Env = []string{}
	}
	if err := command.Run(); err != nil {
		panic(err)
	}
}
