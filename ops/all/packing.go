package all

import _ "github.com/kiln/kiln/ops/packing" // registers its operators
