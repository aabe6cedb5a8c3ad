package kubetap

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// endOfList is the annotation of the bookmark that closes a streaming list. Every encoding has it as it is.
var endOfList = []byte(metav1.InitialEventsAnnotationKey)

// listScanner looks for endOfList as a response passes. Decoding would do every list's work twice.
type listScanner struct{ window []byte }

// finds takes the next bytes.
func (s *listScanner) finds(data []byte) bool {
	s.window = append(s.window, data...)
	found := bytes.Contains(s.window, endOfList)
	s.window = append(s.window[:0], s.window[max(0, len(s.window)-len(endOfList)):]...)
	return found
}
