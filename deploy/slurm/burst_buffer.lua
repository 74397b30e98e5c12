-- Stages datasets before a job is scheduled, and drains its volumes after it. For Slurm 21.08 and
-- later; docs/jobs.md says how to install it. A job's script may have these lines:
--
--   #BB_LUA stage NAME SOURCE
--   #BB_LUA scratch VOLUME TARGET
--
-- Later releases of Slurm pass more arguments, after those that are used here.

local HOOK = "/usr/sbin/stokefs-slurm-hook"  -- As in the sudo rule.
local GRANTS = "/etc/stokefs/grants"         -- Has UID.toml for each user, which only they can read.
local NOTES = "/var/lib/slurm/stokefs"       -- Slurm's account must be able to make it.

local DIRECTIVE = "#BB_LUA"
local MAX_DIRECTIVES = 64
local MAX_MESSAGE_BYTES = 1000

local function tidy(text)
  return (text:gsub("%s+$", ""):gsub("%c", " "):sub(-MAX_MESSAGE_BYTES))
end

local function parse(line)
  local verb, name, place = line:match("^%s+(%l+)%s+(%S+)%s+(.-)%s*$")
  if verb ~= "stage" and verb ~= "scratch" or place == "" then
    return nil, "write stage NAME SOURCE, or scratch VOLUME TARGET"
  elseif not name:match("^[%w_][%w._-]*$") then
    return nil, "a name has only letters, digits, dots, dashes and underscores"
  elseif place:find("%c") or not (place:match("^/") or place:match("^s3://")) then
    return nil, "give an absolute path, or s3://BUCKET/PREFIX"
  end
  return {verb = verb, name = name, place = place}
end

-- As for #SBATCH, they end at the first line that is no comment.
local function directives_of(job_script)
  local file, problem = io.open(job_script)
  if not file then
    return nil, problem
  end
  local found = {}
  for line in file:lines() do
    if line:match("^%s*[^#%s]") then
      break
    elseif line:sub(1, #DIRECTIVE) == DIRECTIVE then
      local directive, fault = parse(line:sub(#DIRECTIVE + 1))
      if not directive or #found == MAX_DIRECTIVES then
        file:close()
        return nil, tidy(line) .. ": " .. (fault or "there are too many of these lines")
      end
      found[#found + 1] = directive
    end
  end
  file:close()
  return found
end

-- Before 23.02 only `setup` is told the job's owner.
local function note_path(job_id, name)
  return string.format("%s/%d.%s", NOTES, job_id, name)
end

local function write_note(job_id, name, text)
  local file = io.open(note_path(job_id, name), "w")
  return file and file:write(text) and file:close()
end

local function read_note(job_id, name)
  local file = io.open(note_path(job_id, name))
  local text = file and file:read("*a")
  return file and file:close() and text
end

local function cluster_file(uid)
  return GRANTS .. "/" .. uid .. ".toml"
end

-- Gives whether it succeeded, and its last words.
local function run_hook(uid, ...)
  local words = {"sudo", "-n", "-H", "-u", "#" .. uid, "--", HOOK, cluster_file(uid), ...}
  for i, word in ipairs(words) do
    words[i] = "'" .. word:gsub("'", "'\\''") .. "'"
  end
  local pipe = io.popen("PATH=/usr/bin:/bin; " .. table.concat(words, " ") ..
                        " </dev/null 2>&1; echo \" $?\"")
  local said, status = pipe:read("*a"):match("^(.*) (%d+)\n$")
  pipe:close()
  return status == "0", tidy(said or "")
end

-- Goes through them all, since one volume's failure must not keep another from being drained.
local function for_each(job_id, job_script, act)
  local directives, problem = directives_of(job_script)
  local uid = (read_note(job_id, "owner") or ""):match("^%d+$")
  if not directives or not uid then
    return slurm.ERROR, problem or "the job's owner was not recorded"
  end
  for _, directive in ipairs(directives) do
    local succeeded, said = act(uid, directive)
    problem = problem or (not succeeded and directive.name .. ": " .. said) or nil
  end
  return problem and slurm.ERROR or slurm.SUCCESS, problem or ""
end

function slurm_bb_job_process(job_script)
  local directives, problem = directives_of(job_script)
  return directives and slurm.SUCCESS or slurm.ERROR, problem or ""
end

function slurm_bb_setup(job_id, uid)
  os.execute("/bin/mkdir -p -m 700 " .. NOTES)
  if not write_note(job_id, "owner", string.format("%d", uid)) then
    return slurm.ERROR, "cannot write in " .. NOTES
  end
  return slurm.SUCCESS, ""
end

function slurm_bb_data_in(job_id, job_script)
  local labels = {}
  local outcome, problem = for_each(job_id, job_script, function(uid, directive)
    if directive.verb == "scratch" then
      return run_hook(uid, "create", directive.name, directive.place)
    end
    local succeeded, said = run_hook(uid, "stage", directive.name, directive.place)
    labels[#labels + 1] = said:match("[%w._-]+@%d+$")
    return succeeded, said
  end)
  write_note(job_id, "datasets", table.concat(labels, " "))
  return outcome, problem
end

-- It sets the job's variables.
function slurm_bb_paths(job_id, _, path_file)
  local uid, file = read_note(job_id, "owner"), io.open(path_file, "a")
  if not uid or not file then
    return slurm.ERROR, "cannot set the job's variables"
  end
  file:write("STOKEFS_CLUSTER=", cluster_file(uid), "\n",
             "STOKEFS_DATASETS=", read_note(job_id, "datasets") or "", "\n")
  file:close()
  return slurm.SUCCESS, ""
end

function slurm_bb_data_out(job_id, job_script)
  return for_each(job_id, job_script, function(uid, directive)
    if directive.verb == "scratch" then
      return run_hook(uid, "drain", directive.name)
    end
    return true
  end)
end

-- A job that was cancelled has had no data_out, and may have left a checkpoint.
function slurm_bb_job_teardown(job_id, job_script, hurry)
  if read_note(job_id, "datasets") and tostring(hurry) ~= "true" then
    local outcome, problem = slurm_bb_data_out(job_id, job_script)
    if outcome ~= slurm.SUCCESS then
      slurm.log_error("job %s leaves undrained data in its volume: %s", job_id, problem)
    end
  end
  os.remove(note_path(job_id, "owner"))
  os.remove(note_path(job_id, "datasets"))
  return slurm.SUCCESS, ""
end

local function nothing()
  return slurm.SUCCESS
end

slurm_bb_pools = nothing
slurm_bb_real_size = nothing
slurm_bb_pre_run = nothing
slurm_bb_post_run = nothing
slurm_bb_test_data_in = nothing
slurm_bb_test_data_out = nothing

function slurm_bb_get_status()
  return slurm.SUCCESS, "See: stokefs status\n"
end
