package all

import _ "github.com/kiln/kiln/ops/spatial" // registers its operators
