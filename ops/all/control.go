package all

import _ "github.com/kiln/kiln/ops/control" // registers its operators
