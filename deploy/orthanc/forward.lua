-- Send each new instance on to Demur under its device's own title, so that Demur watches each device by itself.
function OnStoredInstance(instanceId, tags, metadata, origin)
  if origin['RemoteAet'] ~= 'DEMUR' then
    SendToModality(instanceId, 'demur', origin['RemoteAet'])
  end
end
