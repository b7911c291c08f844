package all

import _ "github.com/kiln/kiln/ops/blockquant" // registers its operators
