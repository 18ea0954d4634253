package apiserver

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// selects reports whether the selector matches the labels. The controllers call it for
// every pod, so it leaves the costly parsing to selectors that have expressions.
func selects(selector *metav1.LabelSelector, set map[string]string) bool {
	if selector == nil {
		return false
	}
	if len(selector.MatchExpressions) == 0 {
		return hasLabels(set, selector.MatchLabels)
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(set))
}

func hasLabels(set, wanted map[string]string) bool {
	for key, value := range wanted {
		if has, ok := set[key]; !ok || has != value {
			return false
		}
	}
	return true
}
