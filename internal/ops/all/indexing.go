package all

import _ "github.com/kiln/kiln/internal/ops/indexing" // registers its operators
