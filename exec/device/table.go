package device

import "github.com/kiln/kiln/graph"

// Tables says, for each kind of device that the program links, whether it has a kernel for some
// form of an operator. A device adds itself from init, so asking needs no hardware.
var Tables = map[string]func(graph.Op) bool{}
