package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const connectionMark = "capkops-connection"

func markAsConnection(flag *pflag.Flag) { flag.Annotations = map[string][]string{connectionMark: nil} }

// connectionFlagsApart lists kubectl's many flags after a command's own few.
func connectionFlagsApart(usage func(*cobra.Command) error) func(*cobra.Command) error {
	return func(command *cobra.Command) error {
		apart := pflag.NewFlagSet("connection", pflag.ContinueOnError)
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if _, marked := flag.Annotations[connectionMark]; marked {
				apart.AddFlag(flag)
			}
		})
		text := apart.FlagUsages()
		apart.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
		defer apart.VisitAll(func(flag *pflag.Flag) { flag.Hidden = false })
		if err := usage(command); err != nil || text == "" {
			return err
		}
		_, err := fmt.Fprint(command.OutOrStderr(), "\nConnection flags:\n", text)
		return err
	}
}

func withUsageLine(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch err := check(command, args); {
		case err == nil:
			return nil
		case len(args) == 0:
			return fmt.Errorf("an argument is missing\nUsage: %s", command.UseLine())
		}
		return fmt.Errorf("%q is an argument too many; usage: %s", args[len(args)-1], command.UseLine())
	}
}
