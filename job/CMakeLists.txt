stokefs_library(job
  SCHEMAS job.fbs
  PUBLIC stokefs_meta_failover stokefs_store_server stokefs_transfer)
stokefs_precompile(stokefs_job)
stokefs_unit(stokefs_job job
  agent.cpp agent_group.cpp bare_point.cpp embedded.cpp helper_step.cpp killed_runs.cpp launch.cpp
  node_mounts.cpp own_cluster.cpp place.cpp relay.cpp run.cpp sentinel.cpp stable_point.cpp
  versions.cpp)
