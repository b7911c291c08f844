package all

import _ "github.com/kiln/kiln/internal/ops/text" // registers its operators
