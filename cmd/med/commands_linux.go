package main

import "github.com/spf13/cobra"

// kernelCommands returns the commands that need Linux.
func kernelCommands() []*cobra.Command {
	return []*cobra.Command{
		newCollectCommand(),
		newEmulateCommand(),
		newExecCommand(),
		newFrackCommand(),
		newGuardCommand(),
		newHaltCommand(),
		newRecordCommand(),
		newRehearseCommand(),
		newReplayCommand(),
		newSeekCommand(),
		newSnapshotCommand(),
		newWardenCommand(),
	}
}
