package events

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// podOf reads a ServiceAccount token. kubectl describe finds Events by the pod's UID, and
// the token has that with no request, no permission and no change to the pod.
func podOf(token string) (pod *corev1.ObjectReference, node string, err error) {
	type object struct {
		Name string
		UID  types.UID
	}
	var claims struct {
		Bound struct {
			Namespace string
			Pod, Node object
		} `json:"kubernetes.io"`
	}
	_, payload, _ := strings.Cut(token, ".")
	payload, _, _ = strings.Cut(payload, ".")
	err = json.NewDecoder(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(payload))).Decode(&claims)
	if err != nil || claims.Bound.Namespace == "" {
		return nil, "", errors.New("the ServiceAccount token is not one that the kubelet gives a pod")
	}
	hostname, _ := os.Hostname()
	bound := claims.Bound
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: bound.Namespace, Name: cmp.Or(bound.Pod.Name, hostname), UID: bound.Pod.UID}, bound.Node.Name, nil
}
