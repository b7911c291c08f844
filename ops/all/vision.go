package all

import _ "github.com/kiln/kiln/ops/vision" // registers its operators
