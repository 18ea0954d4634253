// Package check looks, from inside the function and without changing anything,
// for whatever would go wrong in the first scale-in.
package check

// Finding is the result of one look.
type Finding struct {
	Check string `json:"check"`
}
