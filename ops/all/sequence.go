package all

import _ "github.com/kiln/kiln/ops/sequence" // registers its operators
