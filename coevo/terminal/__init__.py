"""What the inspecting commands print."""
