package all

import _ "github.com/kiln/kiln/ops/indexing" // registers its operators
