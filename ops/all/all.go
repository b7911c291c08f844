// Package all registers every operator. Each subpackage of ops is imported by a file of its name.
package all

import _ "github.com/kiln/kiln/ops" // the core operators
