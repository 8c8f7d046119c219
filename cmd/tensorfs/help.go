package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tensorfs/internal/recipe"
)

const helpWidth = 80

// groupFlags has --help list the flags that change a model apart from a command's own.
func groupFlags(root *cobra.Command) {
	cobra.AddTemplateFunc("grouped", func(flags *pflag.FlagSet) string {
		own := pflag.NewFlagSet("", pflag.ContinueOnError)
		changes := pflag.NewFlagSet("", pflag.ContinueOnError)
		changes.SortFlags = false
		for _, flag := range recipe.Flags {
			if found := flags.Lookup(flag.Name); found != nil {
				changes.AddFlag(found)
			}
		}
		flags.VisitAll(func(flag *pflag.Flag) {
			if changes.Lookup(flag.Name) == nil {
				own.AddFlag(flag)
			}
		})
		if !changes.HasFlags() {
			return own.FlagUsagesWrapped(helpWidth)
		}
		const title = "\nFlags that change the model as it is read, in the order of their steps:\n"
		return own.FlagUsagesWrapped(helpWidth) + title + changes.FlagUsagesWrapped(helpWidth)
	})
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), ".LocalFlags.FlagUsages", "grouped .LocalFlags", 1))
}

// addGroup adds commands that --help lists under one title.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}
