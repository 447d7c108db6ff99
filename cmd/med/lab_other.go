//go:build !linux

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func gainLabPrivileges(*cobra.Command) error {
	return errors.New("real packets need a lab, which needs Linux")
}

func kernelCommands() []*cobra.Command { return nil }
