package all

import _ "github.com/kiln/kiln/internal/ops/fusedproduct" // registers its operators
