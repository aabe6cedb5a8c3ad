package resolvconf

import (
	"fmt"
	"strings"
)

// kubeletServers is how many nameserver lines the kubelet passes on. Repeated and invalid ones count too.
const kubeletServers = 3

// ForPod returns the nameserver lines that the kubelet copies from a node's file into a pod's,
// each at its old line number, and a note for the lines that it leaves out.
func ForPod(data []byte) ([]byte, []Note) {
	var passed []byte
	var left File
	number, count := 0, 0
	for line := range strings.Lines(string(data)) {
		number++
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			if count++; count <= kubeletServers {
				passed = append(passed, "nameserver "+fields[1]...)
			} else if count == kubeletServers+1 {
				left.note(number, fmt.Sprintf("the kubelet gives a pod only the first %d nameservers, so this one and any after it are not used", kubeletServers),
					fmt.Sprintf("keep only the %d that the pods should use", kubeletServers))
			}
			if count <= kubeletServers && len(fields) > 2 && !strings.ContainsAny(fields[2][:1], "#;") {
				left.note(number, "the kubelet gives a pod only the first address of a line", "give each address a nameserver line of its own, ending in LF")
			}
		} else if file := Parse([]byte(line)); len(file.Servers)+len(file.Notes) > 0 {
			left.note(number, "the kubelet cannot read this line, so a pod does not get it",
				"write nameserver in lower case and then an address, in UTF-8 with LF line ends and no byte order mark (BOM)")
		}
		passed = append(passed, '\n')
	}
	return passed, left.Notes
}
