// Command kubectl-loopguard says why cluster DNS is broken, on stock CoreDNS and on loopguard.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // OIDC in a kubeconfig
	"k8s.io/klog/v2"

	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/version"
)

// The exit statuses.
const (
	exitNoError     = 0
	exitErrorFound  = 1
	exitCouldNotRun = 2
)

var errFailing = errors.New("a finding is as bad as --fail-on says")

func main() {
	// Libraries would log text from the cluster without cleaning it.
	log.SetOutput(io.Discard)
	klog.SetLogger(klog.Logger{})

	args := os.Args[1:]
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") { // how kubectl completes a plugin's arguments
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	os.Exit(run(args, os.Stdin, os.Stdout, os.Stderr))
}

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "kubectl-loopguard",
		Short: "Say why cluster DNS is broken, and how to fix it",
		Long: "Say why cluster DNS is broken, and how to fix it, on stock CoreDNS and on loopguard.\n\n" +
			"Exit status: 0 with no error finding (see --fail-on), 1 with one, 2 if the command could not run.",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	// A completion script takes the first word of this name for the program that it completes.
	if len(args) == 0 || args[0] != "completion" {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl loopguard"}
	}
	root.AddCommand(newDoctorCommand(), newCheckCommand(), newValuesCommand(), newStepsCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
	})
	root.SetArgs(append([]string{}, args...))
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	switch err := root.Execute(); {
	case err == nil:
		return exitNoError
	case errors.Is(err, errFailing):
		return exitErrorFound
	default:
		fmt.Fprintln(stderr, "error:", finding.Clean(strings.Join(strings.Fields(err.Error()), " ")))
		return exitCouldNotRun
	}
}
