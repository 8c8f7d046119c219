package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/progressbar"
	"tensorfs/internal/cli/report"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/fault"
	"tensorfs/internal/inspect/stats"
	"tensorfs/internal/names"
	"tensorfs/internal/phrase"
	"tensorfs/internal/source/remote"
	"tensorfs/internal/vfs/catalog"
)

// A statsWalk is one run of stats --all.
type statsWalk struct {
	cmd   *cobra.Command
	open  catalog.Opener
	globs []string

	unmatched names.Unmatched // the globs that have matched no tensor so far
}

// runAll looks for NaNs and infinities in each model under a folder.
func (c *statsCommand) runAll(cmd *cobra.Command, folder string, globs []string) error {
	if c.png != "" {
		return exit.Usage.Errorf("--png draws one tensor, so it does not go with --all")
	}
	all := c.changes.Models(folder, loadOptions(cmd))
	defer all.Cache.Close()
	found, err := findModels(cmd.Context(), all)
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return exit.Source.Errorf("%s: there is no model under this folder", folder)
	}
	walk := statsWalk{
		cmd:       cmd,
		open:      all.Open,
		globs:     globs,
		unmatched: slices.Clone(globs),
	}
	models := walk.checkModels(found)
	hasOpened := slices.ContainsFunc(models, func(m report.ModelRow) bool { return m.ModelCounts != nil })
	if hasOpened && len(walk.unmatched) > 0 {
		return explainUnmatched(folder, walk.unmatched)
	}
	if c.asJSON {
		err = term.PrintJSON(cmd.OutOrStdout(), map[string]any{"models": models})
	} else {
		err = report.PrintModels(cmd.OutOrStdout(), models)
	}
	return cmp.Or(judgeModels(folder, models), err) // the verdict stands also on a closed pipe
}

// checkModels takes one model at a time, since each keeps all cores busy.
func (w *statsWalk) checkModels(found []catalog.Node) []report.ModelRow {
	models := make([]report.ModelRow, len(found))
	var err error
	for i, listed := range found {
		models[i].Path = listed.Name
		if !errors.Is(err, fault.ErrUnreachable) { // each further model would wait for that server anew
			models[i].ModelCounts, err = w.checkModel(listed)
		}
		if err != nil {
			models[i].Error = remote.Redact(err.Error())
		}
	}
	return models
}

// checkModel gives both counts and an error if only some tensors can be read.
func (w *statsWalk) checkModel(listed catalog.Node) (*report.ModelCounts, error) {
	m, err := catalog.OpenFinished(w.cmd.Context(), listed, w.open)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	note := func(text string) { warn(w.cmd, listed.Name+": "+text) }
	for _, text := range m.Notes() {
		note(text)
	}
	tensors, unmatched := selectTensors(m, w.globs)
	w.unmatched = slices.DeleteFunc(w.unmatched, func(glob string) bool { return !slices.Contains(unmatched, glob) })
	if len(tensors) == 0 && len(unmatched) > 0 {
		note(unmatched.Error())
	}

	bar := progressbar.Start(w.cmd.ErrOrStderr(), term.Safe(listed.Name))
	result := stats.FindNonFinite(w.cmd.Context(), m, tensors, bar.Set)
	bar.Stop()
	if skipped := result.Skipped; len(skipped) > 0 {
		note("skipped what holds no numbers: " + names.Some(skipped))
	}
	switch unreadable := result.Unreadable; {
	case len(unreadable) == 1:
		err = unreadable[0]
	case len(unreadable) > 1:
		err = fmt.Errorf("%s could not be read; %w", phrase.Tensors(len(unreadable)), unreadable[0])
	}
	return report.CountNonFinite(result), err
}

// judgeModels returns the error that sets the exit status.
func judgeModels(folder string, models []report.ModelRow) error {
	var failed, nonFinite []string
	for _, m := range models {
		if m.Error != "" {
			failed = append(failed, m.Path)
		}
		if m.HasNonFinite() {
			nonFinite = append(nonFinite, m.Path)
		}
	}
	var findings []string
	status := exit.Failed
	if len(nonFinite) > 0 {
		count := phrase.Count(len(nonFinite), "model", "models")
		findings = append(findings, fmt.Sprintf("NaN or Inf in %s, first in %s", count, nonFinite[0]))
	}
	if len(failed) > 0 {
		findings = append(findings, phrase.Count(len(failed), "model", "models")+" could not be read")
		status = exit.Source
	}
	if findings == nil {
		return nil
	}
	return status.Errorf("%s: %s", folder, strings.Join(findings, "; "))
}
