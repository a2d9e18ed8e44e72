"""Everything MLflow. Each call can be repeated, so a killed or delayed job catches up without doubling anything."""
