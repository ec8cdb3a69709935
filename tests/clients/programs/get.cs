try
{
    await new System.Net.Http.HttpClient().GetStringAsync(args[0]);
    return 0;
}
catch (System.Net.Http.HttpRequestException error)
{
    System.Console.Error.WriteLine(error.InnerException?.Message);
    return 1;
}
